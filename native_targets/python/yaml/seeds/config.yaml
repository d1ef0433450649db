name: &n demo
ports: [80, 443]
items:
  - {x: 1.5, y: "a"}
  - *n
text: |
  two
  lines
