"""From a measured arm to a compose file or Kubernetes manifests that serve users on another host."""
