# From the root of the checkout:  docker build -f deploy/Dockerfile -t distkernels:local .
FROM python:3.12-slim

# Add gpu or embeddings for PyTorch.
ARG EXTRAS=s3,video,heif,tables,matlab

COPY pyproject.toml README.md /src/
COPY distkernels /src/distkernels
RUN pip install --no-cache-dir "/src[${EXTRAS}]" \
    && useradd --uid 1000 distkernels \
    && install -d -o distkernels /data

# Caches go under /tmp, so that any user can run the image with a read-only root.
ENV HOME=/tmp USER=distkernels NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 1000
WORKDIR /data
CMD ["distkernels", "--help"]
