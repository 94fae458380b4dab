FROM python:3.11.11-slim-bookworm AS base

RUN useradd --create-home --uid 10001 acclimate && install -d -o acclimate /state /bundle
COPY . /source
WORKDIR /state
VOLUME /state
EXPOSE 8000
# The full image's first start may train the demo bundle.
HEALTHCHECK --interval=10s --start-period=10m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"]

# Serves the bundle in /bundle on a CPU, without torch.
FROM base AS lite
RUN pip install --no-cache-dir "/source/lite[serve,postgres,notify]"
USER acclimate
CMD ["acclimate", "serve", "/bundle"]

# The last stage is the default.
FROM base AS full
ARG EXTRAS
RUN pip install --no-cache-dir /source${EXTRAS:+[$EXTRAS]}
USER acclimate
CMD ["sh", "/source/docker/start.sh", "/bundle"]
