//! XML documents and XPath.
