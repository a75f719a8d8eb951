# Prometheus alert rules for one cluster. docs/monitoring.md says how to scrape it.
groups:
  - name: geminga
    rules:
      - alert: GemingaDown
        expr: up{job=~".*geminga.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: >-
            Look at its log, and start it if it has ended. A process that waits for Postgres answers 503 until it
            has joined. A gateway with tokens on needs a superuser's token from Prometheus. The others carry its
            work meanwhile.

      - alert: GemingaHalted
        expr: max(geminga_cluster_halted) == 1
        labels: { severity: critical }
        annotations:
          summary: "The cluster is halted"
          description: >-
            The catalogue does not match the disks, so no topic is loaded and nothing is deleted. `geminga admin
            bookies status` gives the reason. Restore the matching catalogue, as "A halted cluster" in
            docs/operations.md says.

      - alert: GemingaCatalogueDown
        expr: geminga_catalogue_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the catalogue"
          description: >-
            Loaded topics still flow, but none can be loaded or taken over. Run `geminga doctor` there with the
            process's settings. Do not restart Geminga until Postgres is back, since no process starts without it.

      - alert: GemingaNoOwner
        expr: max(geminga_cluster_owners) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No topic owner is running"
          description: >-
            Nothing can be published or consumed. Start a topic owner, or see in its log why it cannot join. Owners
            keep no data, so any machine will do.

      - alert: GemingaNoController
        expr: count(geminga_build_info{role="topic-owner"}) > 0 unless max(geminga_controller_acting) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No controller is acting"
          description: >-
            Traffic goes on, but a dead owner's topics are not taken over, and nothing is repaired or freed. Start a
            controller, and scrape it.

      - alert: GemingaStorageNodeDown
        expr: max by (health) (geminga_cluster_storage_nodes{health!="up"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} storage nodes are {{ $labels.health }}"
          description: >-
            `geminga admin bookies status` names them and their trouble. With three copies, one more loss stops
            publishing. Restart the node, replace its disk, or add a node and decommission this one.

      - alert: GemingaStorageRefusesWrites
        expr: geminga_storage_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} takes no messages"
          description: >-
            Its log says whether the disk is full, has failed or hangs. A full disk still takes acks: drain or skip
            backlogs, shorten retention, or add room. After a failed write, check the disk and restart the process.

      - alert: GemingaDiskFilling
        expr: predict_linear(geminga_storage_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within six hours"
          description: >-
            Find the namespace that grows on the dashboard. Mend its consumers, or give it a backlog quota, a TTL or
            an offload threshold. Otherwise add a storage node.

      - alert: GemingaDamagedData
        expr: geminga_storage_damaged_ledgers > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has damaged ledgers that are not mended"
          description: >-
            The controller mends them from other copies, so check that it runs, and read its log. Replace the disk
            if damage comes again. A standalone has no other copy: restore a backup, or acknowledge the damaged
            messages.

      - alert: GemingaCopiesMissing
        expr: min_over_time(geminga_cluster_ledgers_to_audit[30m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Ledgers have lacked copies for an hour"
          description: >-
            Repair needs a spare storage node, or the missing one back. `geminga admin bookies status` shows which
            is away, and the controller's log what it waits for.

      - alert: GemingaSlowWrites
        expr: histogram_quantile(0.99, sum by (le, instance) (rate(geminga_owner_write_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Publishes through {{ $labels.instance }} wait over 250 ms for storage"
          description: >-
            If a node's sync time is high too, give its journal a faster disk with --journal-dir, or add nodes. If
            not, look at the network and the CPU of the owner and the nodes.

      - alert: GemingaWritesFailing
        expr: increase(geminga_owner_write_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Publishes through {{ $labels.instance }} are failing"
          description: >-
            Too few storage nodes answer for an ack quorum. The producers were told, and nothing that was confirmed
            is lost. Bring back the nodes that `geminga admin bookies status` shows trouble for.

      - alert: GemingaLeaseLost
        expr: geminga_owner_has_lease == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot renew its lease"
          description: >-
            Its topics move to other owners if it also fails a probe. Check its way to Postgres, and whether the
            machine is starved of CPU.

      - alert: GemingaBacklogGrowing
        expr: >-
          sum by (namespace) (geminga_namespace_backlog_bytes) > 1e9 and sum by (namespace)
          (deriv(geminga_namespace_backlog_bytes[15m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of {{ $labels.namespace }} is over 1 GB and growing"
          description: >-
            `geminga admin topics stats TOPIC` shows the subscription. Add consumers to it, or unsubscribe it if it
            is abandoned.

      - alert: GemingaBacklogQuotaReached
        expr: sum by (namespace) (geminga_namespace_topics_over_quota) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A backlog quota stops producers in {{ $labels.namespace }}"
          description: >-
            Their log or error names the topic. Drain its backlog, skip it with `geminga admin topics
            clear-backlog`, or raise the quota.

      - alert: GemingaTopicsUnreadable
        expr: sum by (namespace) (geminga_namespace_topics_unreadable) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Consumers in {{ $labels.namespace }} wait for reads that fail"
          description: >-
            `readError` in the topic's stats gives the cause. It is mostly the tier, which `geminga doctor --tier
            URL` checks, or storage nodes that are away. Reading goes on by itself once they are back.

      - alert: GemingaReplicationBehind
        expr: >-
          max by (remote_cluster) (max_over_time(geminga_replication_lag_seconds[1m])) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Replication to {{ $labels.remote_cluster }} is over five minutes behind"
          description: >-
            `geminga admin topics stats TOPIC` shows the last error. Check that cluster, the way to it, and that its
            token has not expired. With no error, look at replicatorDispatchRate and at that cluster's quotas.

      - alert: GemingaRedisDown
        expr: geminga_load_board_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis"
          description: >-
            Nothing is lost. Bundles do not move by load, and gateways split quotas evenly. Run `geminga doctor`
            there. An empty Redis will do.

      - alert: GemingaMemoryOverBudget
        expr: geminga_process_resident_memory_bytes > 1.25 * geminga_memory_budget_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses more memory than its --memory"
          description: >-
            Raise --memory together with the limit of its container, or add a process of its role. Look for very
            many connections or loaded topics.

      - alert: GemingaFilesRunningOut
        expr: geminga_process_open_files > 0.8 * geminga_process_open_files_limit
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running out of open files"
          description: >-
            Each client takes one. Raise the hard limit, add a gateway, or give the tenant with the most connections
            a quota.

      - alert: GemingaFunctionsFailing
        expr: sum(geminga_function_instances{state="failing"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Functions or connectors cannot start"
          description: >-
            The workers' log names them, and `geminga admin functions status` or the console says why. Their backlog
            grows meanwhile, and a source's slot keeps its Postgres from freeing its log.

      - alert: GemingaManyRefusals
        expr: sum(rate(geminga_refusals_total[5m])) + sum(rate(geminga_tenant_refusals_total[5m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Many requests are refused for their credentials or rights"
          description: >-
            `geminga admin audit list` shows who and from where. It is mostly a client with an expired token that
            tries again at once.
