local counts = {}
for word in string.gmatch("to be or not to be", "%a+") do
  counts[word] = (counts[word] or 0) + 1
end
if counts.to > 1 then
  return string.format("%s: %d", "to", counts.to)
end
