# One image for the scheduler, the workers and the client, which must run the same versions.
# From the repository root: docker build -f deploy/Dockerfile -t daskpca .
FROM python:3.13-slim

COPY . /src
# Bokeh draws the dashboard.
RUN pip install --no-cache-dir "/src[netcdf,parquet,s3,http]" "bokeh>=3.1"
COPY deploy/dask.yaml /etc/dask/dask.yaml

RUN useradd --uid 1000 --user-group dask
USER 1000:1000
ENV HOME=/tmp
WORKDIR /data
CMD ["daskpca", "--help"]
