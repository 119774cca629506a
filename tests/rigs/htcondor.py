from tests.rigs.engine import EngineRig


class Rig(EngineRig):
    driver = "htcondor"
    submit_command = "condor_submit"
    queue_command = "condor_q"
    never_starts = ("--engine", 'requirements=Machine == "nowhere"')

    def submit_outside(self, script):
        description = f"executable={script} output=outside.out stream_output=true"
        return self.server.run(
            f"condor_submit -terse {description} -queue 1 /dev/null", cwd=self._deck.work
        ).split()[0]
