"""What people and programs are shown. It takes plain data only."""
