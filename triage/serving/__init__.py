"""What outlives a run: the model folder and its migrations, prediction, and live mediation."""
