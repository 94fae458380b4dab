FROM python:3.11.11-slim-bookworm

RUN useradd --create-home --uid 10001 acclimate && install -d -o acclimate /state /bundle
COPY . /source
ARG EXTRAS
RUN pip install --no-cache-dir /source${EXTRAS:+[$EXTRAS]}

USER acclimate
WORKDIR /state
VOLUME /state
EXPOSE 8000
# The first start may train the demo bundle.
HEALTHCHECK --interval=10s --start-period=10m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["sh", "/source/docker/start.sh", "/bundle"]
