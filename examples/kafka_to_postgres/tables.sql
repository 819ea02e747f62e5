-- It has no key, so a minute that was written twice would show.
CREATE TABLE totals (shop text NOT NULL, minute timestamptz NOT NULL, sales bigint NOT NULL, total numeric NOT NULL);

-- The rest makes up the sales, and works out what their totals should be.
-- There are 20 a second for ten and a half minutes, and they come up to 5 seconds out of order.
CREATE TABLE sales AS
SELECT sale,
       (ARRAY['bakery', 'florist', 'grocer'])[1 + sale % 3] AS shop,
       timestamptz '2025-03-01 09:00Z' + (sale * 50 + sale * 7919 % 5000) * interval '1 ms' AS sold_at,
       round((99 + sale * 37 % 2000) / 100.0, 2) AS price
FROM generate_series(0, 12599) AS sale;

-- Every seventh is sent again a little later.
CREATE VIEW records AS
SELECT sale + delay AS place, sale AS key, row_to_json(sales) AS value
FROM sales JOIN (VALUES (0), (30)) AS copies (delay) ON delay = 0 OR sale % 7 = 0;

-- The last minute has not ended, so its windows stay open in the state.
CREATE VIEW expected AS
SELECT shop, date_trunc('minute', sold_at) AS minute, count(*) AS sales, sum(price) AS total
FROM sales
WHERE sold_at < '2025-03-01 09:10Z'
GROUP BY 1, 2;
