"""High availability: one active instance, standbys with copies of its log, and etcd."""
