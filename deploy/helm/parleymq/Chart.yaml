apiVersion: v2
name: parleymq
description: A ParleyMQ router as an HA group, which elects its active through the Kubernetes API
type: application
version: 0.1.0
appVersion: 0.1.0
