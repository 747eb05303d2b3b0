"""Moving a domain to another host: the job, its record, and what to do when it ends."""
