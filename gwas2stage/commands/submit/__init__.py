"""`submit`: a run as Slurm jobs."""
