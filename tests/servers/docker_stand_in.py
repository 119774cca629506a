"""Answers the Docker commands that jobdeck uses. `daemon FOLDER` runs containers as its own children."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading

SIGNALS = {"pause": signal.SIGSTOP, "unpause": signal.SIGCONT}


def daemon(folder):
    containers = {}

    def serve(connection):
        text, streams, _, _ = socket.recv_fds(connection, 1 << 20, 3)
        (verb, *words), environment = json.loads(text)
        connection.sendall(json.dumps(perform(verb, words, environment, streams)).encode())
        connection.close()

    def perform(verb, words, environment, streams):
        if verb == "run":
            return run(words, environment, streams)
        process = containers.get(words[-1])
        if process is None:
            return 1, "", f"Error: No such container: {words[-1]}"
        alive = process.returncode is None
        if verb == "inspect":
            code = process.returncode or 0
            state = {
                "Status": "running" if alive else "exited",
                "Pid": process.pid * alive,
                "OOMKilled": False,
            }
            return 0, json.dumps({**state, "ExitCode": code if code >= 0 else 128 - code}), ""
        if not alive and verb != "rm":
            return 1, "", "container is not running"
        with contextlib.suppress(ProcessLookupError):
            if "--signal=TERM" in words:
                os.kill(process.pid, signal.SIGTERM)
            else:
                os.killpg(process.pid, SIGNALS.get(verb, signal.SIGKILL))
        if verb == "rm":
            process.wait()
            del containers[words[-1]]
        return 0, "", ""

    def run(words, environment, streams):
        options, names = {}, []
        while words[0].startswith("--"):
            flag, _, value = words.pop(0).partition("=")
            options[flag] = value or (flag not in ("--init", "--interactive") and words.pop(0))
            names += [value] * (flag == "--env")
        if words[0] != "busybox":
            return 125, "", f"Unable to find image '{words[0]}'"
        variables = {"PATH": os.defpath, **{name: environment[name] for name in names}}
        process = containers[options["--name"]] = subprocess.Popen(
            words[1:], -1, None, *streams, env=variables, cwd=options["--workdir"], start_new_session=True
        )
        code = process.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # as when a container's first process ends
        return code if code >= 0 else 128 - code, "", ""

    os.chdir(folder)
    with socket.create_server("docker.sock", family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],)).start()


def client(folder, *words):
    os.chdir(folder)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("docker.sock")
        streams = [0, 1, 2] if words[0] == "run" else []
        socket.send_fds(connection, [json.dumps([words, dict(os.environ)]).encode()], streams)
        code, output, complaint = json.loads(connection.recv(1 << 16))
    sys.stdout.write(output)
    sys.stderr.write(complaint)
    sys.exit(code)


if __name__ == "__main__":
    {"daemon": daemon, "client": client}[sys.argv[1]](*sys.argv[2:])
