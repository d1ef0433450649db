<list><item id="1">pears</item><empty/></list>
