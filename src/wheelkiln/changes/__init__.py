"""What git says has changed."""
