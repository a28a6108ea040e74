listen: 127.0.0.1:8080

# Any spec for sandbox.Open, such as docker?image=python:3.13-alpine&warm=2.
# max_concurrent commands run at once, and the others wait their turn.
provider: local?timeout=5s&memory=256m&max_concurrent=4

# Requests running or waiting. One more gets 429.
max_requests: 32

# How long requests may take to finish after SIGTERM or Ctrl-C.
shutdown_grace: 30s

# The command for each language. The code is in the file named main.
languages:
  sh: [sh, main]
  python: [python3, main]
