# A gRPC cache for Bazel. Files go to ./cas; the index of actions lasts as long as the process.
server:
  - !channel {address: "127.0.0.1:$port", insecure-mode: true}
authorization: {method: none}
thread-pool-size: 100

storages:
  - !disk-storage &storage {path: cas}
caches:
  - !lru-action-cache &cache
    storage: *storage
    max-cached-refs: 10000
    allow-updates: true
    cache-failed-actions: false

instances:
  - name: ""
    services:
      - !action-cache {cache: *cache}
      - !cas {storage: *storage}
      - !bytestream {storage: *storage}
