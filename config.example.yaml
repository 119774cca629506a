# jobdeck's config. Copy it to ~/.config/jobdeck/config.yaml; a running hub picks up each change.
# Nothing here is required. Lines that start with #~ are settings that you can switch on.

# How long a node may be out of reach before jobs with `on_node_loss: retry` start elsewhere.
node_timeout: 5m

# The first pool is the default.
pools:
  here:
    driver: local
    # These work on local, SSH and Redis pools alike.
    #~ cpus: 8                  # for each node, instead of what is detected
    #~ memory: 32G              # likewise
    #~ work_root: /scratch/me   # job folders and logs, instead of the node's state folder
    #~ silence: 15s             # a link that is quiet for this long counts as cut
    #~ labels: {disk: ssd}      # for jobs to `--require`
    #~ allow_users: [backup]    # whom `--user` may name, where the agent is root; nobody by default
    #~ container_engine: docker # what runs `--image`; apptainer by default

  # Nodes need only sshd and Python 3.9+. See docs/ssh.md.
  #~ lab:
  #~   driver: ssh
  #~   hosts: ["gpu[01-16]", big1]
  #~   ssh_config: ~/.ssh/config
  #~   python: python3
  #~   shared_filesystem: false # true: jobs get your folder and environment, as they do locally
  #~   ssh_command: ssh         # the system's ssh, for ControlMaster and second factors
  #~   node_labels: {"gpu[01-08]": {gpu: a100}}

  # Nodes dial out with `jobdeck agent`. See docs/redis.md.
  #~ edge:
  #~   driver: redis
  #~   url: redis://cache:6379/0
  #~   secret_file: ~/.config/jobdeck/edge.key    # made if it is missing
  #~   password_file: ~/.config/jobdeck/redis.pass

# Use the hub on another machine, rather than start one here.
#~ hub: ssh://head

# What a read-only connection, such as the wall monitor, may see.
#~ watchers: {logs: false, arguments: false}

# Prune jobs' records and logs this long after they end. By default nothing is ever deleted.
#~ retention: 30d

# How long a quarantined node waits for its first trial job.
#~ quarantine_probe: 30s

# Names for exit codes in `jobdeck report`.
#~ exit_codes: {75: no licence}

# Its content is sent as the AuthenticationKey header by `--stream-to`.
#~ stream_key_file: ~/.config/jobdeck/stream.key

#~ notify:
#~   - {on: [job_failed, node_lost], webhook: "https://chat.example.org/hooks/ops"}
#~   - {on: batch_end, command: 'mail -s "$JOBDECK_MESSAGE" "$USER"'}
