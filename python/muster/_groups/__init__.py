"""Worker groups: functions run in processes of their own, on a cluster's workers."""
