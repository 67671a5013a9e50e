"""What every other part needs: checks of parameters, limits, threads and progress."""
