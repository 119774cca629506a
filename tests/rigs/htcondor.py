from tests.rigs.engine import EngineRig


class Rig(EngineRig):
    driver = "htcondor"
    submit_command = "condor_submit"
    queue_command = "condor_q"
    never_starts = ("--engine", 'requirements=Machine == "nowhere"')

    def submit_outside(self, script):
        lines = f"executable={script} output=outside.out stream_output=true should_transfer_files=YES queue"
        submit = f"printf '%s\\n' {lines} | condor_submit -terse -"
        return self.server.run(submit, cwd=self._deck.work).split()[0]
