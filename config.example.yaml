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
