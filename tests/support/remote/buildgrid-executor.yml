# A remote executor for Bazel, with a cache. Files go to ./cas, and the queue to PostgreSQL.
server:
  - !channel {address: "127.0.0.1:$port", insecure-mode: true}
authorization: {method: none}
thread-pool-size: 100

connections:
  - !sql-connection &database {connection-string: "$database"}
storages:
  - !disk-storage &storage {path: cas}
caches:
  - !lru-action-cache &cache
    storage: *storage
    max-cached-refs: 10000
    allow-updates: true
    cache-failed-actions: false
schedulers:
  - !sql-scheduler &scheduler
    sql: *database
    storage: *storage
    action-cache: *cache
    assigners:
      # By default an action waits 1-2 s for a worker, and 5 s more if none was free.
      - !priority-age-assigner {interval: 0.1, jitter-factor: 0, failure-backoff: 0.2}

instances:
  - name: ""
    services:
      - !action-cache {cache: *cache}
      - !cas {storage: *storage}
      - !bytestream {storage: *storage}
      - !execution {scheduler: *scheduler}
