"""Why a job is not running, and whether it ever could."""
