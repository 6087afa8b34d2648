apiVersion: v2
name: muster
description: A Muster coordinator and its workers, joined over mutual TLS
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
