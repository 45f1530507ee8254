apiVersion: v2
name: hookbus
description: Takes webhooks from the internet and puts each one on Kafka, NATS JetStream or RabbitMQ, once, verified and validated.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [webhook, kafka, nats, rabbitmq, cloudevents]
