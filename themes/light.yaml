# For bright rooms.
dark: false
colors:
  background: "#fafaf7"
  surface: "#ecece6"
  cursor: "#d9e4f5"
  border: "#b9bdc6"
  muted: "#626a7a"
  text: "#23272f"
  accent: "#1f5fc4"
  running: "#0f7a4d"
  queued: "#566080"
  held: "#8f6200"
  succeeded: "#1b6f94"
  failed: "#c4263f"
  warning: "#b34d00"
series: ["#1f5fc4", "#0f8a57", "#b07a00", "#8445c9", "#0b8ca3", "#cc5a1e"]
heat: ["#2f7fb0", "#12915c", "#ad8200"]
