apiVersion: v2
name: reelproof
description: An operator that post-trains video-language models
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
