"""What every room of the shell uses: a call's values, threads, masking and units."""
