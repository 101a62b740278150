# Adds an S3 server with the bucket `tables`, and takes the shared volume away. docs/storage.md has the commands.
x-s3: &s3
  # In place of the shared one: each container's own.
  volumes: ["/data"]
  environment:
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: ${OVERHAND_S3_USER:-overhand}
    AWS_SECRET_ACCESS_KEY: ${OVERHAND_S3_PASSWORD:?set a password for the S3 server}

services:
  s3:
    image: ${OVERHAND_S3_IMAGE:-minio/minio}
    entrypoint: [sh, -c, "mkdir -p /objects/tables && exec minio server /objects"]
    environment:
      MINIO_ROOT_USER: ${OVERHAND_S3_USER:-overhand}
      MINIO_ROOT_PASSWORD: ${OVERHAND_S3_PASSWORD:?set a password for the S3 server}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["objects:/objects"]
    ports: ["127.0.0.1:${OVERHAND_S3_PORT-9000}:9000"]
  # It never touches the tables, so it gets no credentials.
  scheduler:
    volumes: ["/data"]
  worker:
    <<: *s3
    depends_on: [s3]
  client:
    <<: *s3

volumes:
  objects:
