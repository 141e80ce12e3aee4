apiVersion: v2
name: flotilla
description: Routers and GPU workers that serve any number of LLM engines as one OpenAI-compatible server.
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
