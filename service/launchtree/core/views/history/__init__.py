"""What outlasts a job's state: the records that are made of it, and where they are kept."""
