function sum(list) {
  let total = 0;
  for (const value of list) {
    total += value;
  }
  return total;
}
sum([1, 2, 3.5].map(x => x * 2));
