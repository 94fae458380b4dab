# docker compose -f docker-compose.yml -f docker/gpu.yml up
services:
  acclimate:
    environment:
      ACCLIMATE_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
