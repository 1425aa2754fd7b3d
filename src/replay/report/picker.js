// Shows the sentence and the block of the cell that is picked. Every figure is already in the page.
for (const picker of document.querySelectorAll('.picker:has(.grid)')) {
  const cells = [...picker.querySelectorAll('td')];
  const [rate, burst] = picker.querySelectorAll('select');
  const [sentence, block] = picker.querySelectorAll('output, pre');

  /** @param {HTMLElement | undefined} picked */
  const show = (picked) => {
    for (const cell of cells) cell.classList.toggle('picked', cell === picked);
    rate.value = picked?.dataset.rate ?? '';
    burst.value = picked?.dataset.burst ?? '';
    sentence.textContent = picked?.dataset.sentence ?? '';
    block.textContent = picked?.dataset.toml ?? '';
  };

  picker.addEventListener('change', () => {
    show(cells.find(({ dataset }) => dataset.rate === rate.value && dataset.burst === burst.value));
  });
  for (const cell of cells) cell.addEventListener('click', () => show(cell));
  picker.querySelector('.controls')?.removeAttribute('hidden');
  show(cells.find((cell) => cell.classList.contains('picked')));
}
