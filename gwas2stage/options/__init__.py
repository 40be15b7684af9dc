"""Every option, declared once. The command line and the Python API are both built from these classes."""
