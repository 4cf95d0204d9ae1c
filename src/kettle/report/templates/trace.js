// The server adds this to a trace. The file on the disk has no script.

follow((fresh) => {
  const place = notePlace("section[id], article[id]");
  swap($("main"), fresh.querySelector("main"));
  returnTo(place);
});
