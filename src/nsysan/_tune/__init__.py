"""Try fixes on an unedited job, keep those that pay, and write them as a patch."""
