"""Each command's own logic and options. The folders stay light, so that --help loads no numeric library."""
