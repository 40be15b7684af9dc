"""The Type I error and power study."""
