apiVersion: v2
name: launchtree
description: Says, live, whether a distributed training job is slow or stuck, which rank, and why.
type: application
version: 0.1.0
appVersion: "0.1.0"
