from tests.rigs.engine import EngineRig


class Rig(EngineRig):
    driver = "slurm"
    submit_command = "sbatch"
    queue_command = "squeue"
    never_starts = ("--engine", "partition=closed")

    def submit_outside(self, script):
        return self.server.run(f"sbatch --parsable {script}", cwd=self._deck.work).strip()
