var counts = {};
"to be or not to be".split(/\s+/).forEach(function (word) {
  counts[word] = (counts[word] || 0) + 1;
});
if (counts.to > 1) JSON.stringify(counts);
