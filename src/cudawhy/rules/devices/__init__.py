"""Why a process cannot find, open or use a healthy GPU."""
