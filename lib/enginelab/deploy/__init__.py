"""From a measured arm to a compose file that serves users on another host."""
