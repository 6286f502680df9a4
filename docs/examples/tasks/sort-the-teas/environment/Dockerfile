FROM docker.io/library/debian:stable-slim
WORKDIR /app
COPY teas.txt .
