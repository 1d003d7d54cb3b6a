"""Self-contained HTML reports. Each reads the files of an output folder, and nothing else."""
