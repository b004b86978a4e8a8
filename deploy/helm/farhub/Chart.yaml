apiVersion: v2
name: farhub
description: Hubs, dispatchers and NATS JetStream, in place of KubeEdge's CloudHub
type: application
version: 0.1.0
appVersion: "0.1.0"
home: https://github.com/farhub-io/farhub
