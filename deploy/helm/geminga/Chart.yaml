apiVersion: v2
name: geminga
description: A multi-tenant message broker with Apache Pulsar's model and protocols
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep before a gateway stops.
kubeVersion: ">=1.30.0-0"
