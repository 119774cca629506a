# Blue against orange, from Okabe and Ito's palette: nothing rests on red against green.
dark: true
colors:
  background: "#121417"
  surface: "#1e2126"
  cursor: "#30343c"
  border: "#454b55"
  muted: "#949ca8"
  text: "#e6e8eb"
  accent: "#8fcdf2"
  running: "#56b4e9"
  queued: "#a8aeb8"
  held: "#f0e442"
  succeeded: "#2fbf97"
  failed: "#f5812a"
  warning: "#e08fbb"
series: ["#56b4e9", "#e69f00", "#009e73", "#f0e442", "#cc79a7", "#d55e00"]
heat: ["#2b7fc0", "#56b4e9", "#d8d8c0", "#f0e442"]
