# Gives one worker container all the machine's NVIDIA GPUs and RDMA devices. It starts a process for
# each GPU.
services:
  worker:
    image: overhand-gpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        # The base, or the packages, must bring a UCX that was built with CUDA and verbs.
        BASE: ${OVERHAND_GPU_BASE:?name an image that has CUDA's runtime}
        PACKAGES: ${OVERHAND_GPU_PACKAGES:-}
        UCX_LIB: ${OVERHAND_GPU_UCX_LIB:?name that UCX's libucp.so.0 in the image}
    shm_size: 2gb
    ulimits:
      memlock: -1
    # Unlike an entry in `devices`, these also start on a machine that has no RDMA.
    volumes: ["/dev/infiniband:/dev/infiniband"]
    device_cgroup_rules: ["c 231:* rw"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
