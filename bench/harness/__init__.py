"""What bench/run is made of. main.py is the place to start."""
